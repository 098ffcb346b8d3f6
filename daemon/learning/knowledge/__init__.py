"""SPLICE: knowledge rounds, archiving, import and export."""
