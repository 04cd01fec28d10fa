"""Dialogs for actions that several panels and views offer."""
