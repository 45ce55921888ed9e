"""The operator's side of the outside world: spec files, releases, certificates and SSH."""
