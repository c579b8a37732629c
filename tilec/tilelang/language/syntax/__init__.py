"""TileLang's answers to the questions that the front end asks."""
