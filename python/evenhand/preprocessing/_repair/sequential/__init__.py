"""DependenceRemover: repairs each column conditionally on the preceding ones."""
