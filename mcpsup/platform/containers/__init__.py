"""Ending containers through their engine, also after mcpsup has been killed."""
