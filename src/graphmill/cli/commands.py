"""Gathers the commands into one program. Each imports what is slow only when it runs."""

from importlib import metadata

from cyclopts import App

from graphmill.cli.api_command import api
from graphmill.cli.data_commands import ingest, schema
from graphmill.cli.demo_command import demo, samples
from graphmill.cli.doctor_command import doctor
from graphmill.cli.job_commands import add_engines, run
from graphmill.cli.model_commands import (
    explain,
    export,
    monitor,
    pack,
    predict,
    query,
    recommend,
    similar,
)
from graphmill.cli.serve_command import serve
from graphmill.cli.store_commands import models, store_app

app = App(
    name="graphmill",
    help="Train, and keep retraining, models on linked data: tables, logs, graphs and triples.",
    version=lambda: metadata.version("graphmill"),
    suppress_keyboard_interrupt=False,
)
add_engines(app)
for _command in (demo, samples, doctor, run, ingest, schema, serve, api, models, store_app):
    app.command(_command)
for _model_command in (predict, recommend, similar, explain, export, query, monitor, pack):
    app.command(_model_command)
