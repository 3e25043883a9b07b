//! Object ids, with one type per object kind so that a tree id cannot be used as a commit id.

macro_rules! object_id {
    ($name:ident) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(pub(super) gix::ObjectId);

        impl $name {
            pub fn to_short_hex(self) -> String {
                self.0.to_hex_with_len(7).to_string()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl TryFrom<String> for $name {
            type Error = anyhow::Error;

            fn try_from(hex: String) -> anyhow::Result<Self> {
                let id = gix::ObjectId::from_hex(hex.as_bytes());
                id.map(Self).map_err(|_| anyhow::anyhow!("`{hex}` is not an object id"))
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }
    };
}

object_id!(CommitId);
object_id!(TreeId);
object_id!(BlobId);

impl TreeId {
    /// Returns the id of the empty tree for the same hash algorithm. It is readable without being
    /// stored.
    pub fn to_empty_tree(self) -> Self {
        Self(self.0.kind().empty_tree())
    }
}
