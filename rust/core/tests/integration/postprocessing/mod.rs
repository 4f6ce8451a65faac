//! Tests of the searches for decision rules, and of applying the rules.

mod rules;
mod searches;
