//! The kinds of row in the tables of conversions.

/// Pairs a struct with a message: `Model = Message { field, field: its_name_in_the_message, ... }`.
/// `field or default` lets the message leave that field out.
#[macro_export]
macro_rules! convert_structs {
    ($($model:ty = $($wire:ident)::+ { $($field:ident $(: $name:ident)? $(or $default:ident)?),* $(,)? })+) => {$(
        $crate::convert_structs!(@one $model, [$($wire)::+], $([$field [$($name)? $field] $($default)?])*);
        $crate::convert_message!($model = $($wire)::+);
    )+};
    (@one $model:ty, [$wire:ty], $([$field:ident [$name:ident $($same:ident)?] $($default:ident)?])*) => {
        impl $crate::convert::Convert<$wire> for $model {
            fn read(wire: $wire) -> Result<Self, $crate::convert::Malformed> {
                Ok(Self { $($field: $crate::convert::read(wire.$name $(.unwrap_or_else(Default::$default))?)?),* })
            }

            fn write(self, form: $crate::convert::Form) -> $wire {
                type Wire = $wire;
                Wire { $($name: $crate::convert::Convert::write(self.$field, form)),* }
            }
        }
    };
}

/// The same for a struct whose default is an absent message, so that earlier releases see nothing new until it is used.
#[macro_export]
macro_rules! convert_optional_structs {
    ($($model:ty = $($wire:ident)::+ { $($field:ident $(: $name:ident)?),* $(,)? })+) => {$(
        $crate::convert_structs!(@one $model, [$($wire)::+], $([$field [$($name)? $field]])*);

        impl $crate::convert::Convert<Option<$($wire)::+>> for $model {
            fn read(wire: Option<$($wire)::+>) -> Result<Self, $crate::convert::Malformed> {
                wire.map_or_else(|| Ok(Self::default()), $crate::convert::read)
            }

            fn write(self, form: $crate::convert::Form) -> Option<$($wire)::+> {
                (self != Self::default()).then(|| $crate::convert::Convert::<$($wire)::+>::write(self, form))
            }
        }
    )+};
}

/// Completes a pair whose `Convert` is there: the model also converts with `into` and `try_into`, and from a field.
#[macro_export]
macro_rules! convert_message {
    ($model:ty = $wire:ty) => {
        $crate::convert_message!($model = $wire, $crate::convert::Malformed::Missing(stringify!($model)));
    };
    ($model:ty = $wire:ty, $if_absent:expr) => {
        impl $crate::convert::Convert<Option<$wire>> for $model {
            fn read(wire: Option<$wire>) -> Result<Self, $crate::convert::Malformed> {
                $crate::convert::read(wire.ok_or($if_absent)?)
            }

            fn write(self, form: $crate::convert::Form) -> Option<$wire> {
                Some($crate::convert::Convert::<$wire>::write(self, form))
            }
        }

        impl From<$model> for $wire {
            fn from(model: $model) -> Self {
                $crate::convert::write(model)
            }
        }

        impl TryFrom<$wire> for $model {
            type Error = $crate::convert::Malformed;

            fn try_from(wire: $wire) -> Result<Self, Self::Error> {
                $crate::convert::read(wire)
            }
        }
    };
}

/// Pairs two plain enums. As in protobuf, an unknown number reads as the first value, so that a command still lists
/// the jobs of a later version.
#[macro_export]
macro_rules! convert_enums {
    ($($model:ty = $wire:ty { $($value:ident),+ $(,)? })+) => {$(
        impl $crate::convert::Convert<i32> for $model {
            fn read(number: i32) -> Result<Self, $crate::convert::Malformed> {
                type Wire = $wire;
                Ok(match Wire::try_from(number).unwrap_or_default() {
                    $(Wire::$value => Self::$value,)+
                })
            }

            fn write(self, _: $crate::convert::Form) -> i32 {
                type Wire = $wire;
                match self {
                    $(Self::$value => Wire::$value.into(),)+
                }
            }
        }
    )+};
}

/// Pairs an enum whose variants have named fields with a message that has a `kind`, and the fields of all variants.
#[macro_export]
macro_rules! convert_variants {
    ($model:ty = $wire:ty, $kind:ty { $($variant:ident { $($field:ident),* }),+ $(,)? }) => {
        impl $crate::convert::Convert<$wire> for $model {
            fn read(wire: $wire) -> Result<Self, $crate::convert::Malformed> {
                type Kind = $kind;
                Ok(match wire.kind() {
                    $(Kind::$variant => Self::$variant { $($field: $crate::convert::read(wire.$field)?),* },)+
                })
            }

            fn write(self, form: $crate::convert::Form) -> $wire {
                type Kind = $kind;
                type Wire = $wire;
                match self {
                    $(Self::$variant { $($field),* } => Wire {
                        kind: Kind::$variant.into(),
                        $($field: $crate::convert::Convert::write($field, form),)*
                        ..Wire::default()
                    },)+
                }
            }
        }
        $crate::convert_message!($model = $wire);
    };
}
