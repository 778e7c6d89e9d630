"""`export --for`: a model, with all that another runtime needs in order to run it."""

# Each is a module here, with a `TARGET`.
TARGETS = ("ultralytics", "deepstream")
