"""`tilec report`: what each kernel of a manifest asks of a GPU, for a terminal, a browser or a script.

summary     the figures, as the data that `--json` prints
terminal    those as text
page        those as one HTML file
"""
