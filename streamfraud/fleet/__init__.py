"""The scorer, spread over keyed stages. docs/fleet.md has the picture."""
