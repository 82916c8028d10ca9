"""UMBP's module names, served by kvtier. The rest of MORI is not here."""
