"""The lists with a cursor that screens are made of."""
