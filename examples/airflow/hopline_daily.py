"""An Airflow 3 DAG that runs `hopline daily` for the previous day, and then `hopline clean`.

Airflow and hopline are installed in separate environments. The DAG reads three Airflow variables:

- `hopline_bin`: the `bin` directory of hopline's environment.
- `hopline_config`: the path of hopline.yaml.
- `hopline_timezone`: the `timezone` in hopline.yaml, if it is not UTC. The DAG runs at 04:00 in that time zone.
"""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, CronTriggerTimetable, Variable

TIMEZONE = Variable.get("hopline_timezone", default="UTC")


def get_previous_day(run_time: datetime) -> str:
    """Return the ISO date of the day before `run_time` in `TIMEZONE`."""
    return (run_time.astimezone(ZoneInfo(TIMEZONE)).date() - timedelta(1)).isoformat()


# The values are passed as environment variables, so the shell never parses them as part of a command.
ENVIRONMENT = {
    "HOPLINE": "{{ var.value.hopline_bin }}/hopline",
    "CONFIG": "{{ var.value.hopline_config }}",
    "DAY": "{{ get_previous_day(dag_run.logical_date or dag_run.run_after) }}",
}

with DAG(
    "hopline_daily",
    schedule=CronTriggerTimetable("0 4 * * *", timezone=TIMEZONE),
    catchup=False,  # `hopline daily` backfills missed days itself, in one Spark plan.
    max_active_runs=1,
    # A retry recovers from both late logs and crashes.
    default_args={"retries": 6, "retry_delay": timedelta(minutes=30), "env": ENVIRONMENT, "append_env": True},
    user_defined_macros={"get_previous_day": get_previous_day},
):
    daily = BashOperator(task_id="daily", bash_command='"$HOPLINE" daily --date "$DAY" --config "$CONFIG" --json')
    clean = BashOperator(task_id="clean", bash_command='"$HOPLINE" clean --config "$CONFIG" --json')
    daily >> clean
