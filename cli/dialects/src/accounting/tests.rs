//! Settings and dumps, as administrators and portals write them.

use proptest::prelude::*;
use rota_model::Config;
use rota_model::policy::{Directory, Extent, Resource, Shares};

use super::*;
use crate::config::{from_toml, to_toml};

const DUMP: &str = "\
# a comment
QOS - 'high':Flags='DenyOnLimit':GraceTime=90:MaxJobs=2:Preempt='normal':Priority=100:UsageFactor=0.5
Cluster - 'site':Fairshare=1:MaxJobs=100:QOS='normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'lab':Description='Zoë's lab: wet':Fairshare=3:GrpTRES=cpu=4,gres/gpu:a100=1,mem=10G:GrpWall=100:QOS='+high'
Parent - 'lab'
User - 'ada':DefaultAccount='lab':AdminLevel='Operator':Coordinator='sub':Fairshare=0:MaxWallDurationPerJob=60
Account - 'sub':Fairshare=1:GrpTRESMins=billing=600,license/solver=5
Parent - 'sub'
User - 'bo':Partition='gpu':DefaultAccount='sub':Fairshare=2147483647:QOS='high,normal'
";

fn cluster() -> Config {
    let text = "name = 'site'\nlicences = { solver = 1 }\nnodes = [{ names = 'g1', gpus = 'a100:2' }]\n\
                partitions = [{ name = 'gpu', nodes = 'g1' }]";
    from_toml(text.as_bytes()).unwrap()
}

fn load(file: impl AsRef<[u8]>) -> Result<Directory> {
    let mut directory = Directory::default();
    dump::load(&dump::read(file.as_ref())?, &mut directory, &cluster())?;
    Ok(directory)
}

#[test]
fn a_dump_is_written_as_it_was_read() {
    let directory = load(DUMP).unwrap();
    assert_eq!(directory.validate(), Ok(()));
    assert!(dump::write(&directory, &cluster()).lines().skip(1).eq(DUMP.lines().skip(1)));
    let of_ada = &directory.user("ada").unwrap().memberships[0].entitlement;
    assert_eq!((of_ada.shares, of_ada.limits.get(Extent::PerJob, Resource::Time)), (Some(Shares::Last), Some(3600)));
    assert_eq!(directory.account("lab").unwrap().description, "Zoë's lab: wet");
}

#[test]
fn a_dump_reads_the_same_however_it_was_saved() {
    let utf16 = format!("\u{feff}{DUMP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let by_hand = DUMP.replace("Account - 'sub'", "  account - SUB ").replace("Job=60", "Job=1:00:00:");
    let files = [
        format!("\u{feff}{}", DUMP.replace('\n', "\r\n")).into_bytes(),
        [b"# caf\xe9\n", DUMP.trim_end().as_bytes()].concat(),
        utf16,
        by_hand.replace("Fairshare", "FAIRSHARE").into_bytes(),
    ];
    for file in files {
        assert_eq!(load(file).unwrap(), load(DUMP).unwrap());
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let error = |text| format!("{:#}", load(text).unwrap_err());
    assert_eq!(error("\nParent - 'lab'"), "line 2: there is no account \"lab\"");
    assert_eq!(error("Account - a:MaxJobs=many"), "line 1: MaxJobs=many: \"many\" is not a whole number");
    assert_eq!(error("Account - a:Fairshair=1"), "line 1: \"Fairshair\" is not known here; did you mean Fairshare?");
    assert_eq!(error("Account - 'a:MaxJobs=1"), "line 1: a quote is not closed");
}

#[test]
fn a_qos_with_a_restriction_that_rota_lacks_starts_no_job() {
    let directory = load("Name|GraceTime|MaxTRESRunMinsPU|MaxJobsAccruePU\na|00:01:30||5\nb|00:00:00|cpu=9|").unwrap();
    let most = |name| directory.qos(name).unwrap().limits.get(Extent::Running, Resource::Jobs);
    assert_eq!((most("a"), most("b")), (None, Some(0)));
}

#[test]
fn what_is_removed_leaves_no_trace() {
    let mut directory = load(DUMP).unwrap();
    tree::remove_qos(&mut directory, "high").unwrap();
    let sub = tree::account(&directory, "SUB").unwrap();
    tree::remove_accounts(&mut directory, vec![sub]).unwrap();
    assert_eq!(directory.validate(), Ok(()));
    assert_eq!(directory.users().map(|it| (&*it.name, it.coordinates.len())).collect::<Vec<_>>(), [("ada", 0)]);
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn any_settings_survive_a_dump_and_rota_toml(
        words in prop::collection::vec(
            "QOS[+-]?=([+-]?(normal|high),){0,2}|(Grp|Max)TRES[+-]?=((cpu|mem|gres/gpu:a100)=(-1|0|3|2G),){0,2}\
             |(MaxWall|GrpWall|MaxJobs|Fairshare|Priority)=(-1|0|2|90|1-0|parent)|Description=x[ :=é\"#]{0,3}x",
            0..6,
        )
    ) {
        let mut config = Config { directory: load(DUMP).unwrap(), ..cluster() };
        let mut account = tree::account(&config.directory, "sub").unwrap();
        for setting in words.iter().filter_map(|word| Setting::parse(word)) {
            let _ = settings::set_in_account(&mut account, &setting);
        }
        tree::put_account(&mut config.directory, account).unwrap();
        prop_assert_eq!(&from_toml(to_toml(&config).as_bytes()).unwrap(), &config);
        prop_assert_eq!(load(dump::write(&config.directory, &config)).unwrap(), config.directory);
    }

    #[test]
    fn any_line_is_read_or_refused_with_its_number(line in "(User|QOS|Account|Name\\|)? ?-?[ a:='\"é|,1]{1,12}") {
        if let Err(error) = load(format!("Parent - root\n{line}")) {
            prop_assert!(error.to_string().starts_with("line 2"), "{}", error);
        }
    }
}
