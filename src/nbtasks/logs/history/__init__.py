"""From rows to what happened: sessions, lists, attribution and findings."""
