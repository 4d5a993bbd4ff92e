from runmeter_cli.main import main

main(prog_name="runmeter")
