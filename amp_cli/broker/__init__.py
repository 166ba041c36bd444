"""The bundled broker: one implementation behind the fake, the built-in broker and `serve`.

A request goes from an adapter (`transport` in process, `server` over HTTP) through `routes`
to a service (`channels`, `accounts`), which applies `rules` and saves through `store`.
The in-process path imports no server, event loop or PostgreSQL driver.
"""
