from wsi_cli.app import app

app(prog_name="wsi-cli")
