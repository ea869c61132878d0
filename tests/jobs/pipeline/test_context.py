from hopline.jobs.pipeline.context import open_context, reopen_context

HEADER = "time,user,item\n"


def test_reopened_context_lists_sources_only_after_another_ingest(project):
    project.write_file("logs/first.csv", HEADER + "2021-06-01,ann,tea\n")
    api = project.open(sources={"events": {"path": "logs"}})
    with open_context(api.config) as context:
        versions = context.get_source_table_versions()

    project.write_file("logs/late.csv", HEADER + "2021-06-01,bo,tea\n")
    with reopen_context(context, versions) as reopened:
        assert reopened is context

    api.ingest(20210601)
    with reopen_context(context, versions) as reopened:
        assert reopened.source_indexes["events"].row_counts == {20210601: 2}
