//! Conversions between Python objects and the core's types: NumPy arrays, Arrow strings (`text`),
//! scored rows and errors.

pub mod arrays;
pub mod errors;
pub mod scored_rows;
pub mod text;
