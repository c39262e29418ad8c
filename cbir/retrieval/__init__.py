"""Ranking an index for a query: a shortlist, and scorers behind one Protocol."""
