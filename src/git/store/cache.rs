//! Cache of recently read or written objects. Every step reads the same few trees, and each read of
//! a loose object costs an `mmap` and a decompressor.

use std::collections::HashMap;
use std::sync::Arc;

use gix::ObjectId;
use gix::objs::Kind;
use parking_lot::{Mutex, MutexGuard};

/// The cache is cleared when it would exceed this size, which avoids tracking usage and costs few
/// hits.
const CAPACITY_BYTES: usize = 2 << 20;
/// Estimated memory overhead of one entry, in addition to its data.
const ENTRY_OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Default)]
pub struct ObjectCache(Arc<Mutex<CachedObjects>>);

#[derive(Default)]
struct CachedObjects {
    by_id: HashMap<ObjectId, (Kind, Arc<[u8]>)>,
    total_bytes: usize,
}

impl ObjectCache {
    fn lock(&self) -> MutexGuard<'_, CachedObjects> {
        self.0.lock()
    }

    pub fn get(&self, id: &gix::oid) -> Option<(Kind, Arc<[u8]>)> {
        self.lock().by_id.get(id).cloned()
    }

    pub fn clear(&self) {
        *self.lock() = CachedObjects::default();
    }

    pub fn insert(&self, id: ObjectId, kind: Kind, data: &[u8]) {
        if data.len() <= CAPACITY_BYTES / 4 {
            let mut objects = self.lock();
            if objects.total_bytes + data.len() > CAPACITY_BYTES {
                *objects = CachedObjects::default();
            }
            if objects.by_id.insert(id, (kind, data.into())).is_none() {
                objects.total_bytes += data.len() + ENTRY_OVERHEAD_BYTES;
            }
        }
    }
}
