"""Running the code that a recipe names: from its text, from an installed package, or from a notebook's pickle."""
