"""The likelihood over phases and mixture components, with an emission for each visit."""
