from opsmith.cli import main

main(prog_name="opsmith")
