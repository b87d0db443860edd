from ptxemu.cli import main

main(prog_name="ptxemu")
