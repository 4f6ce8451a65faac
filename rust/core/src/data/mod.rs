//! Input data as the kernels read it: numeric tables of any layout (`table`), categorical columns
//! (`codes`), and the encoding of values as codes (`factorize`).

pub mod codes;
pub mod factorize;
pub mod table;
