<!-- For users.d/. The passwords come from the server's environment. -->
<clickhouse>
    <profiles>
        <!-- No `readonly` here: runmeter sets it for each query, together with that query's limits. -->
        <runmeter>
            <enable_materialized_cte>1</enable_materialized_cte>
        </runmeter>
    </profiles>
    <users>
        <runmeter>
            <password from_env="WRITER_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>runmeter</profile>
            <grants>
                <query>GRANT ALL ON runmeter.*</query>
            </grants>
        </runmeter>
        <runmeter_reader>
            <password from_env="READER_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>runmeter</profile>
            <grants>
                <query>GRANT SELECT ON runmeter.*</query>
            </grants>
        </runmeter_reader>
    </users>
</clickhouse>
