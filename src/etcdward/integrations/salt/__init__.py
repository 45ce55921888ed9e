"""What the `salt.loader` entry point names. Salt loads the states from the folder `states`."""
