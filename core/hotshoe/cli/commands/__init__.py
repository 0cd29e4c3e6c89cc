"""Each module here has a Typer `app`, whose commands become those of `hotshoe`."""
