"""The tables of the first release, package by package. Released, so never edited."""
