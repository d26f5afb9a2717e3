"""How rows get into a ring: checked, packed, numbered and committed."""
