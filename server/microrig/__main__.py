from microrig.cli.main import main

main(prog_name="microrig")
