"""How much each size loses, measured on rows that neither trained nor chose the members."""
