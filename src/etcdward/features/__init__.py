"""One folder for each thing that etcdward does. `planners` puts their decisions in order."""
