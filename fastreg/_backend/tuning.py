"""The sizes and costs that suit each kind of device.

They change a fit's time and not its answer, apart from the budgets and `refinement_passes`.
The CPU's were measured on two cores. The GPU's come from timings of single CuPy operations on an
H100, and from a cost of 10 µs for launching a kernel and 20 µs for waiting on a result.

A *block* is a run of rows of X, and a *pass* reads every block once. An *entry* is one number of an
array. A *pair* is one training row with one query of a local fit, and a *tile* is a rectangle of
their kernel weights. A query's *window* is the set of rows that it gives weight to.
"""

import math
from dataclasses import dataclass, replace

from numpy.lib.introspect import opt_func_info


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """One kind of device's settings. A field with a default is the same on every device."""

    # ---- Blocks of rows ----

    # The least and the most bytes in a block. Small blocks stay in the cache, or fit in a GPU's
    # memory. Large ones take fewer calls.
    block_bytes: tuple[int, int]
    # The most entries in a temporary that is far wider than X, such as predictions for many alphas.
    # A block is cut into pieces of fewer rows to stay within it.
    piece_entries: int
    # The entries of X that double-double sums take at a time. They need eight temporaries.
    double_double_entries: int
    # The most bytes in a block on the host, even if a solver asks for more rows.
    max_block_bytes: int = 1 << 26
    # The stored entries in a sparse block on the host: enough to hide SciPy's overhead per call.
    sparse_block_entries: int = 1 << 19
    # A pass over fewer bytes runs on one thread, since it would end before others had started.
    threaded_bytes: int = 1 << 22
    # The most bytes in a block sent from the host. One is computed on while the next is uploaded.
    upload_block_bytes: int = 1 << 28
    # The size of each uploading thread's buffer of pinned (page-locked) memory.
    upload_piece_bytes: int = 1 << 23
    # The threads that fill those buffers. Together they keep up with the link to the GPU.
    upload_threads: int = 8
    # The fewest rows in a piece. With fewer, piece @ matrix spends its time reading the matrix.
    min_piece_rows: int = 256
    # A data frame up to this size is copied into one array. A larger one is read block by block.
    copy_bytes: int = 1 << 24
    # The memory for the temporaries of all our threads. A pass that needs more runs on one thread,
    # and leaves the parallelism to BLAS.
    thread_budget_bytes: int = 1 << 28
    # The widest block whose products the host takes in panels of rows. A wider one gains nothing.
    panel_width: int = 128
    # Categories of up to this many levels, on average, become dense columns, which BLAS multiplies
    # faster than their codes are counted.
    dense_levels: float = 8
    # The seconds that a job runs before `progress="auto"` shows a bar.
    progress_delay: float = 1.5

    # ---- Linear fits ----

    # Up to this order of the Gram matrix, `solver="auto"` solves directly without comparing costs.
    always_direct_size: int = 256
    # Up to this many dense features, LinearRegression solves directly, as `summary()` requires.
    inference_features: int = 4096
    # The same limit for sparse features.
    sparse_inference_features: int = 2048
    # An X with fewer entries is always centred, since subtracting its means takes almost no time.
    always_centred_entries: int = 1 << 18
    # An X with more features than rows, and up to this many entries, is kept whole. It then
    # stands in for the R of its own QR factorisation.
    kept_wide_entries: int = 1 << 18
    # A wide sparse X with this share of empty columns is copied without them.
    min_empty_share: float = 0.1
    # The most passes of iterative refinement. Each gains several digits unless it has stalled.
    refinement_passes: int = 8
    # The fewest features in the lasso's first working set: the features that it lets be nonzero.
    first_working_set: int = 256
    # The largest working set that is solved exactly, on its Gram matrix. That takes cubic time.
    max_exact_working_set: int = 2048
    # The most entries in the folds' Gram matrices that one pass of cross-validation sums. More
    # folds take more passes.
    fold_gram_entries: int = 1 << 27
    # The most held-out predictions that are stored at one time. More alphas take more passes.
    held_out_predictions: int = 1 << 24
    # Matrices up to this order are factorised on the host. Only passes over rows use the device.
    host_algebra_size: int
    # The steps of a descent between tests of convergence. Each test waits for the device, but the
    # steps that follow convergence are wasted.
    steps_per_check: int
    # Up to this many features, an iterative solver forms the Hessian X'X before its first step,
    # since that costs no more than the few passes that it would take in any case.
    upfront_hessian_features: int
    # With d features beyond that, the Hessian is taken to cost as much as
    # passes_per_hessian + d / features_per_pass passes. This term is the cost of summing X'X.
    features_per_pass: int
    # This term is the cost of finding its eigenvalues.
    passes_per_hessian: int
    # With more features, an iterative solver never forms the Hessian. At this size it takes 8 MB.
    hessian_max_features: int = 1024

    # ---- A Gram matrix in reduced precision: float32 on a CPU, TF32 on a GPU ----

    # The unit roundoff of that precision, which applies to each entry of X.
    reduced_eps: float
    # The fewest features for which it is tried, by the dtype of X. With fewer, the time goes into
    # reading memory, and cheaper arithmetic saves nothing.
    reduced_min_features: dict[str, float]
    # The least n·d² for which it is tried. Below, the trial on a sample costs more than is saved.
    reduced_min_products: float
    # The largest variance inflation factor, a measure of collinearity, for which it is used.
    # Beyond, iterative refinement costs more than was saved.
    reduced_max_inflation: float

    # ---- Seconds, from which `solver="auto"` picks a direct solve or conjugate gradients ----
    # Only their ratios matter.

    dense_pass_entry: float  # a step of conjugate gradients, per entry of a dense X
    sparse_pass_entry: float  # a step, per stored entry of a sparse X
    step_feature: float  # a step's vector operations, per feature
    dense_step: float  # a step's fixed overhead with a dense X
    sparse_step: float  # a step's fixed overhead with a sparse X
    gram_product: float  # one of the n·d² multiply-adds of a dense X'X
    sparse_gram_product: float  # one product of two stored entries, in a sparse X'X
    factor_cube: float  # factorising a Gram matrix of order p takes this times p³,
    factor_square: float  # plus this times p²

    # ---- Local fits ----

    # Up to this many pairs, a fit evaluates the textbook formula and plans no faster method.
    direct_pairs: int
    # A job that computes fewer entries runs on one thread: it would end before others had started.
    threaded_entries: float
    # The weights in a tile. A CPU's tile should stay in the cache, and a GPU's should fill the GPU.
    tile_entries: int
    # The queries in a tile. Its number of rows follows from `tile_entries`.
    tile_queries: int
    # The most entries in the sums X'WX and X'Wy of the queries that are solved in one batch.
    group_entries: int
    # The most entries in a batch of the polynomials that the fast Gauss transform evaluates.
    series_entries: int
    # The most entries in the design matrices of a batch of windows.
    window_entries: int
    # A batch of windows up to this many entries moves to the host, which solves it in less time
    # than the device takes to launch its kernels.
    host_window_entries: int
    # If most windows hold at most this many rows, gathering each query's rows is faster than
    # multiplying tiles. Zero turns that method off.
    small_window: int
    # The bandwidths that a search scores in one batch. More take fewer launches, but some of them
    # will prove to be unneeded.
    bandwidths_at_once: int
    # The fewest pairs for which a fit on one feature uses prefix sums. With fewer, it uses tiles.
    prefix_min_pairs: int
    # The same limit for each run of neighbouring queries that share one set of prefix sums.
    run_min_pairs: int
    # The pairs that tiles handle in the time that the exponential kernel's recurrence takes for
    # one row or query. It decides between the two methods.
    scan_row_pairs: int
    # The rows in one piece of the prefix sums. Short pieces need less padding, but more calls.
    prefix_piece_rows: int
    # The queries that look up their prefix sums together. What they gather should stay in cache.
    prefix_queries: int
    # The fewest polynomial terms for which features that are mostly zeros are fitted as sparse
    # matrices, one query at a time. With fewer, tiles are faster.
    sparse_window_min_terms: int = 200
    # The fewest polynomial terms for which a singular window is first tried by projecting out its
    # null space. With fewer, elimination is as fast.
    projection_min_terms: int = 24

    # ---- Budgets of the bandwidth search and of the estimate of the noise variance ----
    # Unlike the other fields, these change the result a little, so no device overrides them.

    # The most rows whose errors score a bandwidth, if the method of fitting takes linear time.
    scored_rows: int = 20_000
    # The search skips a bandwidth if one window's elimination would take more multiply-adds.
    max_elimination: float = 1e8
    # Up to this many rows, the degrees of freedom come exactly from the smoother matrix.
    exact_df_rows: int = 500
    # The least and the most rows whose residuals estimate the variance.
    variance_sample_rows: tuple[int, int] = (500, 20_000)
    # The multiply-adds that those residuals may cost. It sets their number, within those limits.
    variance_sample_operations: float = 1e12

    # ---- Nanoseconds, from which a local fit picks tiles or the fast Gauss transform ----

    tile_pair: float  # one pair in a tile
    transform_point: float  # the transform's overhead for each row or query
    transform_multiply_add: float  # one multiply-add in the transform's series
    transform_start: float  # the transform's fixed overhead

    # ---- When `backend="auto"` moves a job from the host to a GPU ----

    # The job must have more operations than this, to outweigh the time that CUDA takes to start,
    min_operations: float = 2e10
    # and more than this for each byte of input, to outweigh the upload.
    min_operations_per_byte: float = 50


CPU = Tuning(
    block_bytes=(1 << 21, 1 << 23),
    piece_entries=1 << 17,
    double_double_entries=1 << 17,
    host_algebra_size=0,
    steps_per_check=1,
    upfront_hessian_features=128,
    features_per_pass=32,
    passes_per_hessian=0,
    reduced_eps=2.0**-24,
    reduced_min_features={"float32": 24, "float64": 200},
    reduced_min_products=1e9,
    reduced_max_inflation=1e4,
    dense_pass_entry=0.28e-9,
    sparse_pass_entry=1.2e-9,
    step_feature=15e-9,
    dense_step=1e-4,
    sparse_step=2.5e-4,
    gram_product=6e-12,
    sparse_gram_product=3e-9,
    factor_cube=7e-12,
    factor_square=25e-9,
    direct_pairs=1 << 17,
    threaded_entries=1 << 19,
    tile_entries=1 << 17,
    tile_queries=64,
    group_entries=1 << 22,
    series_entries=1 << 20,
    window_entries=1 << 19,
    host_window_entries=0,
    small_window=192,
    bandwidths_at_once=1,
    prefix_min_pairs=1 << 19,
    run_min_pairs=1 << 12,
    scan_row_pairs=128,
    prefix_piece_rows=2048,
    prefix_queries=8192,
    tile_pair=1.5,
    transform_point=60.0,
    transform_multiply_add=0.05,
    transform_start=1.5e6,
)

CUDA = Tuning(
    block_bytes=(1 << 20, 1 << 32),
    piece_entries=1 << 27,
    double_double_entries=1 << 25,
    host_algebra_size=256,
    steps_per_check=4,
    upfront_hessian_features=256,
    features_per_pass=160,
    passes_per_hessian=32,
    reduced_eps=2.0**-11,
    reduced_min_features={"float32": 900, "float64": 900},
    reduced_min_products=5e11,
    reduced_max_inflation=10.0,
    dense_pass_entry=5.3e-12,
    sparse_pass_entry=2.2e-11,
    step_feature=1e-10,
    dense_step=2e-4,
    sparse_step=2.5e-4,
    gram_product=3e-14,
    sparse_gram_product=1e-10,
    factor_cube=7e-14,
    factor_square=1e-9,
    direct_pairs=1 << 17,
    threaded_entries=math.inf,
    tile_entries=1 << 27,
    tile_queries=1 << 12,
    group_entries=1 << 27,
    series_entries=1 << 28,
    window_entries=1 << 26,
    host_window_entries=1 << 18,
    small_window=0,
    bandwidths_at_once=8,
    prefix_min_pairs=1 << 26,
    run_min_pairs=0,
    scan_row_pairs=1 << 15,
    prefix_piece_rows=1 << 20,
    prefix_queries=1 << 20,
    tile_pair=0.003,
    transform_point=0.5,
    transform_multiply_add=1e-4,
    transform_start=1.5e6,
)

# Any other library's device, such as PyTorch's. It runs the portable code in large batches, which
# suit a GPU. But it may be a CPU, so it keeps a fast CPU's costs and assumes less memory.
OTHER = replace(
    CPU,
    block_bytes=(1 << 20, 1 << 28),
    piece_entries=1 << 24,
    double_double_entries=1 << 22,
    host_algebra_size=CUDA.host_algebra_size,
    steps_per_check=CUDA.steps_per_check,
    reduced_min_products=math.inf,
    threaded_entries=math.inf,
    tile_entries=1 << 22,
    tile_queries=1 << 9,
    group_entries=1 << 24,
    series_entries=1 << 24,
    window_entries=1 << 24,
    host_window_entries=1 << 12,
    bandwidths_at_once=CUDA.bandwidths_at_once,
    prefix_piece_rows=1 << 17,
    prefix_queries=1 << 19,
)


def _has_vectorised_exp() -> bool:
    """Whether NumPy's float64 `exp` uses AVX-512. Otherwise it takes one number at a time."""
    target = opt_func_info("^exp$").get("exp", {}).get("dd", {}).get("current", "")
    return "AVX512" in target or "X86_V4" in target


# Without a vectorised `exp`, tiles take three times as long, so other stages are chosen sooner.
if not _has_vectorised_exp():
    CPU = replace(CPU, tile_pair=5.0, scan_row_pairs=40)

RECORDS = {"cpu": CPU, "cuda": CUDA, "other": OTHER}  # by `Device.kind`
