"""The broker over HTTP. Only `amp broker serve` imports this package."""
