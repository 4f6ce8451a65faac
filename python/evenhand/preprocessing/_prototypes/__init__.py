"""PrototypeRepresentationLearner: represents samples by their prototype memberships."""
