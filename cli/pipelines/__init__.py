"""How commands run a pipeline. There are two ways.

`headless` runs one until a signal stops it; `background` does that in a child process, for the terminal interface.
`one_shot` runs the processors and the store on finite input, such as the files that `importer` reads.
"""
