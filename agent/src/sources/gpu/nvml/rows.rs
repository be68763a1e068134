//! The buffers and unions through which NVML returns lists.

#![expect(unsafe_code, reason = "reads NVML's unions")]

use std::ffi::c_uint;

use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::*;

use super::call::Answer;

const INSUFFICIENT_SIZE: nvmlReturn_t = 7;
const FIRST_ROWS: usize = 128;
/// The driver's longest list has 950 rows.
const MAX_ROWS: usize = 4096;

/// Calls `list` with a buffer of `blank` rows and its capacity, and again with a larger one while
/// that is too small. Returns the whole buffer and the number of rows claimed, at most its length.
pub fn fill<T: Copy>(
    blank: T,
    mut list: impl FnMut(*mut T, &mut c_uint) -> nvmlReturn_t,
) -> Answer<(Vec<T>, usize)> {
    let mut capacity = FIRST_ROWS;
    loop {
        let mut rows = vec![blank; capacity];
        let mut count = capacity as c_uint;
        let code = list(rows.as_mut_ptr(), &mut count);
        if code != INSUFFICIENT_SIZE || capacity == MAX_ROWS {
            nvml_try(code)?;
            return Ok((rows, capacity.min(count as usize)));
        }
        // Leave room, as the list can grow before the next call.
        capacity = capacity.max(count as usize).saturating_mul(2).min(MAX_ROWS);
    }
}

/// Like [`fill`], for rows that have the size of `T`. NOT_FOUND is an empty list.
pub fn rows<T: Copy>(
    blank: T,
    list: impl FnMut(*mut T, &mut c_uint) -> nvmlReturn_t,
) -> Answer<impl Iterator<Item = T>> {
    let (rows, count) = match fill(blank, list) {
        Err(NvmlError::NotFound) => (Vec::new(), 0),
        filled => filled?,
    };
    Ok(rows.into_iter().take(count))
}

/// A whole number of any of NVML's value types; `u64::MAX` for what can't be one.
#[expect(non_upper_case_globals, reason = "the bindings name the constants")]
pub fn number(value: nvmlValue_t, value_type: nvmlValueType_t) -> u64 {
    // SAFETY: the whole union is initialised, and any bits are a valid number.
    unsafe {
        match value_type {
            nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE if value.dVal >= 0.0 => value.dVal as u64,
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => value.uiVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => {
                value.siVal.try_into().unwrap_or(u64::MAX)
            }
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => value.usVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
            | nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
            | nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => value.ullVal,
            _ => u64::MAX,
        }
    }
}

/// The same for a percentage, with `u32::MAX`.
pub fn percent(value: nvmlValue_t, value_type: nvmlValueType_t) -> u32 {
    number(value, value_type).try_into().unwrap_or(u32::MAX)
}

/// The word by which NVML knows which `version` of `T` it is given.
pub const fn version_word<T>(version: c_uint) -> c_uint {
    size_of::<T>() as c_uint | version << 24
}
