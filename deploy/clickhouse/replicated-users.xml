<!-- For users.d/, beside users.xml. Offsets are then committed only once most replicas have the rows. -->
<clickhouse>
    <profiles>
        <runmeter>
            <insert_quorum>auto</insert_quorum>
        </runmeter>
    </profiles>
</clickhouse>
