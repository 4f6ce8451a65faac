//! `evenhand._evenhand`: borrows arrays, releases the GIL, calls the core and maps its errors.
//!
//! The Python package validates everything first. `_evenhand.pyi` documents each function.
//!
//! `conversion` converts arguments and errors. The other modules follow the core's. A type named
//! `...Arg` is extracted from Python, and one named `...Output` is returned to it.

mod constraints;
mod conversion;
mod data;
mod postprocessing;
mod preprocessing;
mod random;
mod runtime;
mod statistics;

#[pyo3::pymodule]
mod _evenhand {
    #[pymodule_export]
    use crate::{
        conversion::errors::NonFiniteError,
        data::factorize::{factorize_arrow_strings, factorize_objects, factorize_records},
        data::table::copy_table,
        postprocessing::boundary::check_scores,
        postprocessing::group_blind::solve_group_blind,
        postprocessing::reject_option::{
            RejectOptionSearch, compute_constraint_violations, decide_reject_option,
        },
        postprocessing::threshold_optimizer::{ThresholdSearch, compute_rule_probabilities},
        preprocessing::correlation::{
            merge_summaries, remove_effects, solve_projection, summarize_table,
        },
        preprocessing::marginal_fit::{find_derivations, fit_numeric_marginal},
        preprocessing::prototypes::{
            PackedDataset, evaluate_prototypes, fit_prototypes, map_prototypes, minimize,
            reconstruct_features,
        },
        preprocessing::repair::{
            copy_table_with_nan, fit_transport, hash_rows, repair_marginals, repair_sequentially,
        },
        random::{draw_bernoulli, hash_ids, hash_text_ids},
        runtime::{get_simd_levels, get_threads, set_simd_level, set_threads},
        statistics::by_group::{
            aggregate_groups, compute_ranking_areas, gather_groups, sum_losses,
            sum_subgroup_weights,
        },
        statistics::confusion::{
            compare_groups, compute_binary_rate, compute_effective_sample_size, compute_rate,
            count_confusion, estimate_rate,
        },
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        evenhand_core::runtime::parallel::set_interrupt_check(
            crate::conversion::errors::is_signal_pending,
        );
        pyo3::types::PyModuleMethods::add(module, "__version__", env!("CARGO_PKG_VERSION"))
    }
}
