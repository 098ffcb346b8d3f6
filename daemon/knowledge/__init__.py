"""SPLICE: knowledge rounds, their stages beside training, archiving, and export."""
