"""The experiments of the two papers, on the product's equalizer and step rules. See docs/papers.md."""
