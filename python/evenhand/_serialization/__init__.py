"""Fitted records as stored state, that state as pickle or JSON, and its migrations."""
