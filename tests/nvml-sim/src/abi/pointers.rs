//! The caller's memory. Only C makes these values, so each is NULL or as valid as `nvml.h` demands.

use std::ffi::{CStr, c_char};

use super::Answer;
use crate::code::{INSUFFICIENT_SIZE, INVALID_ARGUMENT};

/// A pointer to one value or to an array.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// # Safety
    /// The pointer is one that the caller of an export passed inside a struct.
    pub unsafe fn nested(pointer: *mut T) -> Self {
        Self(pointer)
    }

    /// An element of the array that follows this value.
    ///
    /// # Safety
    /// The caller of the export passed an array that long.
    pub unsafe fn trailing<U>(&self, index: usize) -> Out<U> {
        Out(self.0.wrapping_add(1).cast::<U>().wrapping_add(index))
    }

    /// An element of the array that begins here.
    ///
    /// # Safety
    /// The caller of the export passed an array that long.
    pub unsafe fn element(&self, index: usize) -> Self {
        Out(self.0.wrapping_add(index))
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    pub fn get(&self) -> Answer<T> {
        if self.is_null() {
            return Err(INVALID_ARGUMENT);
        }
        // SAFETY: not NULL, and exports read only the arguments that NVML reads.
        Ok(unsafe { self.0.read_unaligned() })
    }

    pub fn set(&self, value: T) -> Answer {
        self.write([value])
    }

    /// Exports write no more values than the caller said that there is room for.
    pub fn write(&self, values: impl IntoIterator<Item = T>) -> Answer {
        if self.is_null() {
            return Err(INVALID_ARGUMENT);
        }
        for (place, value) in values.into_iter().enumerate() {
            // SAFETY: not NULL, and within the room that the caller gave.
            unsafe { self.0.add(place).write_unaligned(value) };
        }
        Ok(())
    }

    /// NVML's way with arrays: `count` brings the room, and returns the length or the room needed.
    pub fn fill(&self, count: &Out<u32>, values: Vec<T>) -> Answer {
        let room = count.get()? as usize;
        count.set(values.len() as u32)?;
        match values.len() {
            0 => Ok(()),
            length if length > room || self.is_null() => Err(INSUFFICIENT_SIZE),
            _ => self.write(values),
        }
    }
}

impl Out<c_char> {
    pub fn set_text(&self, room: u32, text: &str) -> Answer {
        if text.len() >= room as usize {
            return Err(INSUFFICIENT_SIZE);
        }
        self.write(text.bytes().chain([0]).map(|byte| byte as c_char))
    }

    pub fn text(&self) -> Answer<String> {
        self.get()?;
        // SAFETY: not NULL, and NVML's string arguments end in NUL.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into())
    }
}

/// A string in a fixed field, cut to fit.
pub fn field<const N: usize>(text: &str) -> [c_char; N] {
    let mut field = [0; N];
    for (place, byte) in field.iter_mut().zip(text.bytes().take(N - 1)) {
        *place = byte as c_char;
    }
    field
}

/// An argument as C passes it: every one of NVML's is a number or a pointer.
pub trait Word {
    fn word(&self) -> u64;
}

impl<T> Word for Out<T> {
    fn word(&self) -> u64 {
        self.0.expose_provenance() as u64
    }
}

macro_rules! numbers_are_words {
    ($($number:ty),+) => {$(
        impl Word for $number {
            fn word(&self) -> u64 {
                *self as u64
            }
        }
    )+};
}
numbers_are_words!(i32, u32, u64, usize);
