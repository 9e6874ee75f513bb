"""Lets `python -m covey` run the command line."""

from covey.main import covey

covey()
