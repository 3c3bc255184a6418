//! The IDs of the catalog's rows. Each is a `BIGINT` in SQL, and a type of its own here.

use sqlx::any::{AnyTypeInfo, AnyValueRef};
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::{Any, Database, Decode, Encode, Type};

/// What `#[sqlx(transparent)]` would derive, without sqlx's procedural macros.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(pub(crate) i64);

        impl From<$name> for i64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl Type<Any> for $name {
            fn type_info() -> AnyTypeInfo {
                <i64 as Type<Any>>::type_info()
            }

            fn compatible(column: &AnyTypeInfo) -> bool {
                <i64 as Type<Any>>::compatible(column)
            }
        }

        impl Encode<'_, Any> for $name {
            fn encode_by_ref(&self, arguments: &mut Arguments) -> Result<IsNull, BoxDynError> {
                Encode::<Any>::encode(self.0, arguments)
            }
        }

        impl Decode<'_, Any> for $name {
            fn decode(value: AnyValueRef<'_>) -> Result<Self, BoxDynError> {
                Decode::<Any>::decode(value).map(Self)
            }
        }
    )*};
}

type Arguments = <Any as Database>::ArgumentBuffer;

ids! {
    /// A hash of a series' type, unit and labels.
    SeriesId;
    /// A hash of a partition's type, unit and labels.
    PartitionId;
    /// A compacted block's random ID.
    BlockId;
    /// A shared dictionary's random ID.
    DictionaryId;
    /// A capture's ID. A later capture has a higher one.
    CaptureId;
}
