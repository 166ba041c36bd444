"""The files in a workdir: the identity that users write, and the state that amp keeps."""
