"""The paper's evaluation: systems learned in turn, and all of them tested after each."""
