"""The boundary: checks the caller's arrays once and views them for the kernels, without copying plain numbers."""

import numpy as np

from libc.math cimport INFINITY, fabs, isnan
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from auxcore._core cimport runtime

from auxcore._rows import spans

cnp.import_array()

cdef dict INTEGER_CELLS = {
    ("b", 1): AUX_BOOL,
    ("i", 1): AUX_INT8, ("i", 2): AUX_INT16, ("i", 4): AUX_INT32, ("i", 8): AUX_INT64,
    ("u", 1): AUX_UINT8, ("u", 2): AUX_UINT16, ("u", 4): AUX_UINT32, ("u", 8): AUX_UINT64,
}


cpdef cnp.ndarray aligned_zeros(size_t count, object dtype=np.float32):
    """Zeros that start on a cache line. NumPy asks for huge pages, and untouched pages cost nothing."""
    size = count * np.dtype(dtype).itemsize
    room = np.zeros(size + 128, np.uint8)
    start = -<size_t>address(room) & 127
    return room[start : start + size].view(dtype)


cpdef object as_floats(object values, str name):
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked cells; fill them with NaN first.")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        narrow = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
        return np.require(array, np.float32 if narrow else np.float64, "A")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a matrix of real numbers: {error}.") from None


cpdef bint is_read_in_place(object X) noexcept:
    if not cnp.PyArray_CheckExact(X) or not cnp.PyArray_ISBEHAVED_RO(X):
        return False
    cdef int kind = cnp.PyArray_TYPE(X)
    return kind == cnp.NPY_FLOAT or kind == cnp.NPY_DOUBLE or kind == cnp.NPY_BOOL or cnp.PyArray_ISINTEGER(X)


cdef inline aux_cell_type cell_type(cnp.ndarray array) except *:
    if cnp.PyArray_ISFLOAT(array):
        return AUX_FLOAT64 if cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE else AUX_FLOAT32
    return INTEGER_CELLS[array.dtype.kind, cnp.PyArray_ITEMSIZE(array)]


cdef object as_readable(object X, str name):
    """A subclass, such as a memory map, is read in place too."""
    if cnp.PyArray_Check(X) and not cnp.PyArray_CheckExact(X) and not np.ma.is_masked(X):
        X = np.asarray(X)
    return X if is_read_in_place(X) else as_floats(X, name)


cdef class Matrix:
    """A dense array of any strides, or a SciPy sparse matrix. Errors count its rows from `first_row`."""

    def __init__(self, X, str name="X", Py_ssize_t first_row=0):
        self.name, self.first_row = name, first_row
        if not cnp.PyArray_Check(X) and hasattr(X, "tocsr"):
            self.view_sparse(X)
        else:
            self.view_dense(as_readable(X, name))

    cdef int view_dense(self, object X) except -1:
        cdef cnp.ndarray array = <cnp.ndarray>X
        if array.ndim != 2:
            raise ValueError(f"{self.name} must have two dimensions, (rows, columns), but its shape is {X.shape}.")
        cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
        self.source, self.n_rows, self.n_columns = X, array.shape[0], array.shape[1]
        self.view.data, self.view.cells = array.data, cell_type(array)
        self.view.row_stride, self.view.column_stride = array.strides[0] // size, array.strides[1] // size
        return 0

    cdef int view_sparse(self, object X) except -1:
        if X.ndim != 2:
            raise ValueError(f"{self.name} must have two dimensions, (rows, columns), but its shape is {X.shape}.")
        if X.format in ("csr", "csc"):
            check_compressed(X, self.name)
        else:
            if X.format in ("coo", "bsr"):  # SciPy's conversion trusts the indices; its constructors check them
                X = type(X)((X.data, X.coords) if X.format == "coo" else (X.data, X.indices, X.indptr), shape=X.shape)
            if X.format == "bsr":
                X.check_format()
            X = X.tocsr()
            check_compressed(X, self.name)
        X = X.tocsr()
        self.n_rows, self.n_columns = X.shape
        # A new matrix on the same arrays, since SciPy caches whether indices are sorted and they may have changed.
        X = type(X)((as_floats(X.data, self.name), X.indices, X.indptr), shape=X.shape)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        self.source = X
        self.arrays = [np.require(X.data, None, "CA"), np.require(X.indices, None, "CA")]
        self.arrays.append(np.require(X.indptr, X.indices.dtype, "CA"))
        self.view.data, self.view.cells = address(self.arrays[0]), cell_type(self.arrays[0])
        self.view.indices, self.view.indptr = address(self.arrays[1]), address(self.arrays[2])
        self.view.wide_indices = X.indices.dtype.itemsize == 8
        self.entries_a_row = X.nnz / max(1, self.n_rows)
        self.view.longest_row = max([np.diff(offsets).max(initial=1) for offsets in offset_blocks(X.indptr)])
        return 0

    def check_cells(self, Transform transform=None, rows=None, float low=-INFINITY, float high=INFINITY,
                    bint allow_missing=False):
        """Raises ValueError at the first cell that, once transformed, is not finite or not in [low, high]."""
        cdef Reader reader = Reader(self, transform, rows)
        cdef bint bounded = low > -INFINITY or high < INFINITY
        cdef int64_t first
        cdef int row, j, begin, end
        cdef const float *values
        for first in range(0, reader.n_rows, reader.chunk):
            if reader.read(first) and not bounded:
                continue
            for row in range(reader.count):
                if reader.batch.dense.data:
                    values, begin, end = aux_row(reader.batch.dense, row), 0, reader.layer.inputs
                else:
                    values = reader.batch.lists.value
                    begin, end = reader.batch.lists.begin[row], reader.batch.lists.end[row]
                for j in range(begin, end):
                    if allow_missing if isnan(values[j]) else low <= values[j] <= high and fabs(values[j]) < INFINITY:
                        continue
                    column = j if reader.batch.dense.data else reader.batch.lists.index[j]
                    if transform is not None and transform.view.source:
                        column = transform.view.source[column]
                    raise self._bad_cell(aux_selected(reader.selection, row), column, values[j], low, high)

    def _bad_cell(self, row, column, transformed, low, high):
        value = self.source[row, column]
        if np.isnan(value):
            what = "NaN"
        elif np.isinf(value):
            what = "infinity"
        elif np.isinf(transformed):
            what = f"{value:g}, which is too large for float32,"
        else:
            what = f"{value:g}, where the loss needs values from {low:g} to {high:g},"
        return ValueError(f"Input {self.name} contains {what} at row {self.first_row + row}, column {column}.")

    def transformed(self, Transform transform=None, rows=None):
        """The rows as a network sees them: dense float32."""
        cdef Reader reader = Reader(self, transform, rows, dense=True)
        cdef float[:, ::1] out = np.empty((reader.n_rows, reader.layer.inputs), np.float32)
        cdef int64_t first
        cdef int row
        for first in range(0, reader.n_rows, reader.chunk):
            reader.read(first)
            for row in range(reader.count):
                memcpy(&out[first + row, 0], aux_row(reader.batch.dense, row), reader.layer.inputs * sizeof(float))
        return out.base


def offset_blocks(indptr):
    return (indptr[span.start : span.stop + 1] for span in spans(len(indptr) - 1))


def ever_falls(indptr):
    return any((offsets[1:] < offsets[: len(offsets) - 1]).any() for offsets in offset_blocks(indptr))


def check_compressed(X, name, bint only_offsets=False):
    """Rows can be picked safely once the offsets are checked, which is quicker than reading every index."""
    lines, length = X.shape if X.format == "csr" else X.shape[::-1]
    indptr, indices = X.indptr, X.indices
    problem = None
    if indptr.dtype.kind not in "iu" or indices.dtype.kind not in "iu":
        problem = "its indices and indptr must be integers"
    elif indptr.shape != (lines + 1,) or indptr[0] != 0 or ever_falls(indptr):
        problem = f"its indptr must be {lines + 1} offsets that start at 0 and never fall"
    elif indices.ndim != 1 or indices.shape != X.data.shape or indptr[lines] > indices.size:
        problem = "the lengths of its data and indices do not match its indptr"
    elif only_offsets:
        return
    elif indptr[lines] and not 0 <= indices[: indptr[lines]].min() <= indices[: indptr[lines]].max() < length:
        problem = f"its indices must lie from 0 to {length - 1}"
    if problem:
        raise ValueError(f"{name} is a broken {X.format.upper()} matrix: {problem}.")


cdef Matrix as_matrix(object X):
    if type(X) is Matrix:
        return X
    if not is_read_in_place(X):
        return Matrix(X)
    cdef Matrix matrix = Matrix.__new__(Matrix)
    matrix.name = "X"
    matrix.view_dense(X)
    return matrix


def as_rows(rows, Py_ssize_t n_rows):
    """Row numbers in the form that the kernels take, or None for all rows."""
    if rows is None:
        return None
    rows = np.asarray(rows)
    if rows.ndim != 1 or (rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows)):
        raise ValueError(f"rows must be a list of row numbers from 0 to {n_rows - 1}.")
    return np.require(rows, np.int64, "CA")


cdef aux_selection select(Matrix matrix, object rows) except *:
    """The caller keeps `rows`, which came from as_rows, alive."""
    if rows is not None and as_rows(rows, matrix.n_rows) is not rows:
        raise TypeError("rows must be a contiguous int64 array.")
    return aux_selection(<const int64_t *>address(rows), 0)


cdef class Transform:
    """A ColumnTransform's fields, for the kernels."""

    def __init__(self, columns):
        self.n_columns, self.n_inputs = columns.n_columns, columns.n_inputs
        self.arrays = arrays = {}
        for name, values in (columns.arrays() | {"indicator": columns.indicator.astype(np.int32)}).items():
            arrays[name] = aligned_zeros(len(values), values.dtype)
            arrays[name][:] = values
        self.view.source = NULL if columns.is_columnwise else <int32_t *>address(arrays["source"])
        self.view.shift, self.view.scale = <double *>address(arrays["shift"]), <double *>address(arrays["scale"])
        self.view.low, self.view.high = <float *>address(arrays["low"]), <float *>address(arrays["high"])
        self.view.fill, self.view.indicator = <float *>address(arrays["fill"]), <int32_t *>address(arrays["indicator"])
        self.view.keeps_zeros = columns.keeps_zeros


cdef class Reader:
    """Gathers a matrix a chunk at a time, as the first layer would."""

    cdef aux_matrix matrix
    cdef aux_layer layer
    cdef aux_model model
    cdef aux_batch batch
    cdef aux_selection selection
    cdef int64_t n_rows
    cdef int chunk, count
    cdef object memory

    def __init__(self, Matrix matrix, Transform transform, rows, bint dense=False):
        if transform is not None and transform.n_columns != matrix.n_columns:
            raise ValueError(f"{matrix.name} has {matrix.n_columns} columns, but {transform.n_columns} are expected.")
        self.matrix, self.selection = matrix.view, select(matrix, rows)
        self.n_rows = matrix.n_rows if rows is None else len(rows)
        self.model.n_columns = matrix.n_columns
        self.layer.inputs = matrix.n_columns if transform is None else transform.n_inputs
        self.model.layers, self.model.transform = &self.layer, NULL if transform is None else &transform.view
        cdef aux_matrix layout = self.matrix
        if dense:
            layout.indptr = NULL
        self.chunk = max(1, min(self.n_rows, <int64_t>(16384 // aux_input_size(&self.model, &layout, False, 1))))
        self.memory = aligned_zeros(aux_input_size(&self.model, &layout, False, self.chunk))
        self.batch = aux_input_batch(&self.model, &layout, False, self.chunk, <float *>address(self.memory))

    cdef bint read(self, int64_t first) noexcept:
        self.selection.first, self.count = first, min(self.chunk, self.n_rows - first)
        return runtime.kernels().gather(&self.model, &self.matrix, self.selection, aux_span(0, self.count), &self.batch)
