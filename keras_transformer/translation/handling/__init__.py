"""Around the model: sentences, protected spans, case, the glossary, and checks of the output."""
