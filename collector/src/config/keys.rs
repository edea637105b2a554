//! Declares options that are both flags and keys of the config file.

use std::any::Any;
use std::error::Error;
use std::num::{IntErrorKind, ParseIntError};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};

/// Declares a struct of options. Each field is a flag, with clap's attributes, and its doc comment
/// is the help. What follows `=>` gives it a key in the config file too:
///
/// - `key("table.name")`: `true` or `false` for a `bool`, one value or a list for a `Vec`, and
///   otherwise one value.
/// - `comma_list("table.name")`: one value or a list, where the flag takes `a,b,c`.
/// - `flatten`: the keys of a nested struct.
///
/// Both forms parse a value by its type's `FromStr`, so a field with a key has no `value_parser`
/// or `value_enum`. One with `#[arg(skip)]` is only a key.
/// clap's `requires` and `conflicts_with` do not apply to keys.
macro_rules! options {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {$(
            $(#[$field_attribute:meta])*
            $visibility:vis $field:ident: $type:ty $(=> $form:ident $(($key:literal))?)?,
        )*}
    ) => {
        #[derive(clap::Args, Clone, Debug)]
        $(#[$attribute])*
        pub struct $name {$(
            $(#[$field_attribute])*
            $visibility $field: $type,
        )*}

        impl $crate::config::Options for $name {
            fn keys(&mut self) -> Vec<$crate::config::ConfigKey<'_>> {
                let mut keys = Vec::new();
                $($(keys.extend($crate::config::ConfigKey::$form(
                    &mut self.$field $(, (stringify!($field), $key))?
                ));)?)*
                keys
            }
        }
    };
}
pub(crate) use options;

/// A struct that [`options!`] declared. Its `Default` is what no flags would give.
pub trait Options: clap::Args + Default {
    fn keys(&mut self) -> Vec<ConfigKey<'_>>;
}

/// A key of the config file, and the field that it fills.
pub struct ConfigKey<'a> {
    /// As in `output.max-size`.
    pub name: &'static str,
    /// clap's id for the flag, which is the field's name.
    pub(super) flag_id: &'static str,
    pub(super) form: ValueForm,
    pub(super) field: &'a mut dyn OptionField,
}

/// The TOML values that a key takes.
#[derive(Clone, Copy)]
pub enum ValueForm {
    /// Only the value that is not its default sets anything.
    Boolean {
        default: bool,
    },
    One,
    /// A list, which stands for the flag repeated.
    Repeated,
    /// A list, which stands for its items with commas between.
    CommaList,
}

type FlagAndKey = (&'static str, &'static str);

/// What may follow `=>` in [`options!`].
impl<'a> ConfigKey<'a> {
    pub fn key(field: &'a mut dyn OptionField, (flag_id, name): FlagAndKey) -> [Self; 1] {
        [Self {
            name,
            flag_id,
            form: field.form(),
            field,
        }]
    }

    pub fn comma_list(field: &'a mut dyn OptionField, names: FlagAndKey) -> [Self; 1] {
        let form = ValueForm::CommaList;
        Self::key(field, names).map(|key| Self { form, ..key })
    }

    pub fn flatten(options: &'a mut impl Options) -> Vec<Self> {
        options.keys()
    }

    pub(super) fn set(&mut self, word: &str) -> Result<()> {
        match (self.form, self.field.form()) {
            (ValueForm::CommaList, ValueForm::Repeated) => {
                word.split(',').try_for_each(|item| self.field.set(item))
            }
            _ => self.field.set(word),
        }
    }
}

/// A type that a field with a key can have.
pub trait OptionField {
    fn form(&self) -> ValueForm {
        ValueForm::One
    }

    /// Parses `word`, and stores or appends it.
    fn set(&mut self, word: &str) -> Result<()>;
}

fn parse<T: Any + FromStr<Err: Into<Box<dyn Error + Send + Sync>>>>(word: &str) -> Result<T> {
    let value = word.parse().map_err(|error: T::Err| {
        let error = error.into();
        match error.downcast_ref().map(ParseIntError::kind) {
            Some(IntErrorKind::PosOverflow) => anyhow!("the number is too large"),
            Some(_) => anyhow!("expected a whole number that is not negative"),
            None => anyhow!("{error}"),
        }
    })?;
    ensure!(
        !word.is_empty() || !<dyn Any>::is::<PathBuf>(&value),
        "the path is empty; give one, or drop the key"
    );
    Ok(value)
}

impl OptionField for bool {
    fn form(&self) -> ValueForm {
        ValueForm::Boolean { default: false }
    }

    fn set(&mut self, word: &str) -> Result<()> {
        parse(word).map(|value| *self = value)
    }
}

/// A key that is `true` unless the file says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct OnByDefault(pub bool);

impl Default for OnByDefault {
    fn default() -> Self {
        Self(true)
    }
}

impl OptionField for OnByDefault {
    fn form(&self) -> ValueForm {
        ValueForm::Boolean { default: true }
    }

    fn set(&mut self, word: &str) -> Result<()> {
        self.0.set(word)
    }
}

/// A type whose fields have a default instead of being an `Option`.
pub trait Defaulted: Any + FromStr<Err: Into<Box<dyn Error + Send + Sync>>> {}

impl Defaulted for PathBuf {}

impl<T: Defaulted> OptionField for T {
    fn set(&mut self, word: &str) -> Result<()> {
        parse(word).map(|value| *self = value)
    }
}

impl<T: Any + FromStr<Err: Into<Box<dyn Error + Send + Sync>>>> OptionField for Option<T> {
    fn set(&mut self, word: &str) -> Result<()> {
        parse(word).map(|value| *self = Some(value))
    }
}

impl<T: Any + FromStr<Err: Into<Box<dyn Error + Send + Sync>>>> OptionField for Vec<T> {
    fn form(&self) -> ValueForm {
        ValueForm::Repeated
    }

    fn set(&mut self, word: &str) -> Result<()> {
        parse(word).map(|value| self.push(value))
    }
}
