//! The units of a GPU that are timed apart.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuEngine {
    /// The streaming multiprocessors, which run compute and graphics. Their time is "busy time".
    Sm,
    Encoder,
    Decoder,
}

impl GpuEngine {
    pub const ALL: [GpuEngine; 3] = [Self::Sm, Self::Encoder, Self::Decoder];
    pub const VIDEO: [GpuEngine; 2] = [Self::Encoder, Self::Decoder];
}

/// One value for each engine, in the order of [`GpuEngine::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ByEngine<T>(pub [T; 3]);

impl<T: Default + PartialEq> ByEngine<T> {
    /// With nothing on the video engines.
    pub fn sm(value: T) -> Self {
        ByEngine([value, T::default(), T::default()])
    }

    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|value| *value == T::default())
    }
}

impl<T> ByEngine<T> {
    pub fn from_fn(value: impl FnMut(GpuEngine) -> T) -> Self {
        ByEngine(GpuEngine::ALL.map(value))
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> ByEngine<U> {
        ByEngine(self.0.map(change))
    }
}

impl<T> Index<GpuEngine> for ByEngine<T> {
    type Output = T;

    fn index(&self, engine: GpuEngine) -> &T {
        &self.0[engine as usize]
    }
}

impl<T> IndexMut<GpuEngine> for ByEngine<T> {
    fn index_mut(&mut self, engine: GpuEngine) -> &mut T {
        &mut self.0[engine as usize]
    }
}
